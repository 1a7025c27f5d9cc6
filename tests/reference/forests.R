# Stores the size and the OOB scores of imbalanced() forests under many seeds.
source("shared.R")

variants <- list(
  "rfq" = list(method = "rfq"),
  "brf" = list(method = "brf"),
  "standard" = list(method = "standard"),
  "rfq-ratio" = list(method = "rfq", ratio = 0.25),
  "standard-ratio" = list(method = "standard", ratio = 0.5),
  "rfq-fast" = list(method = "rfq", fast = TRUE),
  "standard-fast" = list(method = "standard", fast = TRUE)
)
# R's auc rule miscounts on factors.
rules <- c(breast = "auc", ties = "auc", factors = "gini")

# G-mean comes from the method's cutoff, as R's own labels break a tie at 0.5 at random.
summarise <- function(fit, method) {
  performance <- get.imbalanced.performance(fit, threshold = if (method != "rfq") 0.5)
  c(leaves = mean(fit$leaf.count), sapply(c("auc", "brier", "gmean"), function(name) performance[[name]]))
}

cases <- list()
for (data in names(rules)) for (variant in names(variants)) {
  options <- c(variants[[variant]], ntree = 150, splitrule = rules[[data]])
  cases[[paste(data, variant, sep = "-")]] <-
    make_seeded_case("imbalanced", data, options, 30, function(fit) summarise(fit, options$method))
}
write_reference(cases, "forests.json")
