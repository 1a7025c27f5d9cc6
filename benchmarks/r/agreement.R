# Leaves per tree, OOB AUC and OOB Brier score of one forest per seed.
source("exchange.R")

summarise_fit <- function(seed) {
  set.seed(seed)
  fit <- imbalanced(y ~ ., data, ntree = settings$ntree, splitrule = settings$splitrule,
                    na.action = settings$na_action, seed = -seed)
  performance <- get.imbalanced.performance(fit)
  data.frame(leaves = mean(fit$leaf.count), auc = performance[["auc"]],
             brier = performance[["brier"]])
}
write_result(do.call(rbind, lapply(seq_len(settings$seeds), summarise_fit)))
