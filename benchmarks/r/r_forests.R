# Grows and saves a default forest, and gives the CPU seconds of the tools that are timed.
source("exchange.R")

measure_seconds <- function(expression) sum(system.time(expression)[c("user.self", "sys.self")])
write_result({
  set.seed(1)
  fit <- imbalanced(y ~ ., data, ntree = settings$ntree, seed = -1)
  saveRDS(fit, settings$path)
  read <- measure_seconds(readRDS(settings$path))
  depth_time <- measure_seconds(depths <- max.subtree(fit))
  pair_time <- measure_seconds(paired <- max.subtree(fit, sub.order = TRUE))
  holdout <- measure_seconds(holdout.vimp(y ~ ., data, ntree = settings$holdout_ntree, verbose = FALSE))
  list(seconds = c(read, depth_time, pair_time, holdout), order = depths$order, sub_order = paired$sub.order)
})
