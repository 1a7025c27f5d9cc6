# Stores single trees grown without randomness. Each is grown on the first three quarters of a
# data set and predicts all of it.
source("shared.R")

make_tree_case <- function(grower, data, options, columns = NULL) {
  rows <- read_data(data)
  columns <- if (is.null(columns)) names(rows)[-1] else columns
  rows <- rows[c("y", columns)]
  train <- head(rows, 0.75 * nrow(rows))
  breiman <- grower == "randomForest"
  options <- c(options, ntree = 1, mtry = length(columns), if (breiman) {
    list(replace = FALSE, sampsize = nrow(train))
  } else {
    list(bootstrap = "none", nsplit = 0)
  })
  describe <- function(seed) {
    fit <- grow_seeded(grower, train, options, seed)
    if (breiman) {
      list(leaves = treesize(fit), predicted = unname(unclass(predict(fit, rows, type = "prob"))))
    } else {
      list(leaves = fit$leaf.count, predicted = unname(predict(fit, rows[-1])$predicted))
    }
  }
  trees <- unique(lapply(1:30, describe))
  if (length(trees) > 1) stop("a tie makes this tree depend on the seed: ", data, " ", deparse(options))
  c(list(grower = grower, data = data, columns = columns, rows = nrow(train), options = options), trees[[1]])
}

write_reference(list(
  "auc" = make_tree_case("rfsrc", "continuous", list(splitrule = "auc", nodedepth = 3)),
  "gini" = make_tree_case("rfsrc", "continuous", list(splitrule = "gini", nodedepth = 3)),
  "auc-nodesize" = make_tree_case("rfsrc", "continuous", list(splitrule = "auc", nodesize = 30)),
  "auc-ties" = make_tree_case("rfsrc", "ties", list(splitrule = "auc", nodedepth = 3)),
  "gini-ties" = make_tree_case("rfsrc", "ties", list(splitrule = "gini", nodedepth = 3)),
  "gini-three-classes" = make_tree_case("rfsrc", "continuous3", list(splitrule = "gini", nodedepth = 3)),
  # Without the 20-level factor, whose partitions R samples.
  "gini-factors" = make_tree_case("rfsrc", "factors", list(splitrule = "gini", nodedepth = 2), c("x1", "f2", "f4", "f7")),
  "breiman-maxnodes" = make_tree_case("randomForest", "continuous", list(maxnodes = 7)),
  "breiman-three-classes" = make_tree_case("randomForest", "continuous3", list(maxnodes = 6))
), "trees.json", digits = I(12))
