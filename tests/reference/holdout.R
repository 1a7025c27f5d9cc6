# Stores holdout VIMP under many seeds.
source("shared.R")

plan <- list(
  default = list(data = "continuous", options = list(ntree = 1000)),
  brier = list(data = "continuous", options = list(ntree = 500, block.size = 1, perf.type = "brier")),
  pairs = list(data = "continuous", options = list(ntree = 500, vtry = 2)),
  joint = list(data = "continuous", options = list(ntree = 200, vtry = list(xvar = c(1, 2), joint = TRUE))),
  three = list(data = "continuous3", options = list(ntree = 1000))
)
# R's class columns are shrunk when a block leaves rows unscored.
overall <- function(result) flatten_table(na.omit(result$importance[, 1, drop = FALSE]))
write_reference(lapply(plan, function(case) make_seeded_case("holdout.vimp", case$data, case$options, 12, overall)),
      "holdout.json")
