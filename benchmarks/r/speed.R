# Times one R contender in this process, as specified in timing/runner.py's job.json.
directory <- commandArgs(trailingOnly = TRUE)[1]
spec <- jsonlite::read_json(file.path(directory, "job.json"), simplifyVector = TRUE)
suppressMessages(library(spec$contender, character.only = TRUE))
options(rf.cores = spec$threads, mc.cores = spec$threads)
set.seed(1)

source <- file(file.path(directory, "data.bin"), "rb")
data <- list2DF(lapply(jsonlite::read_json(file.path(directory, "levels.json")), function(levels) {
  column <- readBin(source, "double", spec$case$rows)
  column[is.nan(column)] <- NA
  if (length(levels)) factor(column, seq_along(levels) - 1, unlist(levels)) else column
}))
close(source)
x <- data[names(data) != "y"]
batch <- head(x, spec$batch_rows)
ntree <- spec$case$ntree

# Each task has the timed `call`, and may have functions of its result: `oob` scores and `predict`.
make_imbalanced_task <- function(...) list(
  call = function() imbalanced(y ~ ., data, ntree = ntree, mtry = spec$mtry, seed = -1, ...),
  oob = function(fit) fit$predicted.oob[, "pos"],
  predict = function(fit) predict(fit, batch)
)

make_breiman_task <- function(mds) list(
  call = function() {
    fit <- randomForest(x, data$y, ntree = ntree, mtry = spec$mtry, proximity = mds)
    if (mds) MDSplot(fit, data$y, palette = c("grey", "red"))
    fit
  },
  oob = function(fit) fit$votes[, "pos"],
  predict = function(fit) predict(fit, batch, type = "prob")
)

make_ranger_task <- function() {
  grow <- function(...) {
    ranger(x = x, y = data$y, num.trees = ntree, mtry = spec$mtry, min.node.size = 1, probability = TRUE,
           oob.error = FALSE, num.threads = spec$threads, seed = 1, verbose = FALSE, ...)
  }
  list(
    call = grow,
    # The seed fixes the samples, so stumps tell which rows the timed trees left out.
    oob = function(fit) {
      scores <- predict(fit, x, predict.all = TRUE, num.threads = spec$threads, verbose = FALSE)$predictions[, 2, ]
      scores[simplify2array(grow(max.depth = 1, keep.inbag = TRUE)$inbag.counts) > 0] <- NA
      rowMeans(scores, na.rm = TRUE)
    },
    predict = function(fit) predict(fit, batch, num.threads = spec$threads, verbose = FALSE)
  )
}

make_performance_task <- function() {
  probability <- plogis(data$x0 - 3)
  list(call = function() get.imbalanced.performance(data$y, probability))
}

make_subsample_task <- function() {
  fit <- make_imbalanced_task(importance = "permute", block.size = 10)$call()
  list(call = function() subsample(fit, B = 100, verbose = FALSE))
}

choose_task <- function() switch(spec$contender,
  ranger = make_ranger_task(),
  randomForest = make_breiman_task(mds = spec$call == "mds"),
  randomForestSRC = switch(spec$call,
    fit = make_imbalanced_task(),
    brf = make_imbalanced_task(method = "brf"),
    ratio = make_imbalanced_task(ratio = spec$ratio),
    fast = make_imbalanced_task(fast = TRUE),
    vimp = make_imbalanced_task(importance = "permute", block.size = 10),
    impute = make_imbalanced_task(na.action = "na.impute"),
    subsample = make_subsample_task(),
    performance = make_performance_task()
  )
)

read_memory_mb <- function(field) {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) * 1024 / 1e6
}

# The peak is read after the first run, as R may keep its garbage through the later ones.
measure_min_time <- function(call) {
  invisible(gc())
  cat("5", file = "/proc/self/clear_refs")
  before <- read_memory_mb("VmRSS")
  times <- c()
  while (sum(times) < spec$repeat_seconds && length(times) < spec$max_repeats) {
    start <- Sys.time()
    result <- call()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
    if (length(times) == 1) memory <- read_memory_mb("VmHWM") - before
  }
  list(seconds = min(times), memory_mb = memory, result = result)
}

run_benchmark <- function() {
  task <- choose_task()
  timed <- measure_min_time(task$call)
  results <- setNames(list(timed[c("seconds", "memory_mb")]), spec$call)
  if (!is.null(task$oob)) writeBin(as.double(task$oob(timed$result)), file.path(directory, "oob.bin"))
  if ("predict" %in% spec$predictors) results$predict <- measure_min_time(function() task$predict(timed$result))["seconds"]
  jsonlite::write_json(results, file.path(directory, "result.json"), digits = NA, auto_unbox = TRUE)
}

pdf(NULL)
# An rfsrc traceback prints the entire data set, so only the message is shown.
tryCatch(run_benchmark(), error = function(e) {
  message(conditionMessage(e))
  quit(status = 1)
})
