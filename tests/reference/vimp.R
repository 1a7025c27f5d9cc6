# Stores the VIMP of imbalanced() forests under many seeds.
source("shared.R")

kinds <- c("permute", "anti", "random")
grid <- function(data, method, kind, measure, block = c("1", "10", "unset")) {
  expand.grid(data = data, method = method, kind = kind, measure = measure, block = block,
              stringsAsFactors = FALSE)
}
plan <- rbind(
  grid("continuous", "rfq", kinds, c("gmean", "misclass", "brier")),
  grid("continuous", "standard", "permute", "misclass"),
  grid("continuous", "brf", "permute", "gmean"),
  grid("factors", "rfq", kinds, "brier", "10")
)

cases <- list()
for (case in split(plan, seq_len(nrow(plan)))) {
  options <- list(method = case$method, importance = case$kind, perf.type = case$measure, ntree = 50,
                  splitrule = if (case$data == "factors") "gini" else "auc")
  if (case$block != "unset") options$block.size <- as.integer(case$block)
  # R's class columns are missing under gmean, and shrunk when a block leaves rows unscored.
  columns <- if (case$block == "unset" && case$measure != "gmean") 1:3 else 1
  cases[[paste(case, collapse = "-")]] <-
    make_seeded_case("imbalanced", case$data, options, 30, function(fit) flatten_table(fit$importance[, columns, drop = FALSE]))
}
write_reference(cases, "vimp.json")
