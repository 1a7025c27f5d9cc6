# Stores the OOB error, tree size, importance and mean proximities of randomForest() under many seeds.
source("shared.R")

summarise <- function(fit) {
  same_class <- outer(fit$y, fit$y, "==")
  pair <- upper.tri(same_class)
  c(error = fit$err.rate[[fit$ntree, "OOB"]], leaves = mean(treesize(fit)),
    proximity_within = mean(fit$proximity[pair & same_class]),
    proximity_between = mean(fit$proximity[pair & !same_class]), flatten_table(importance(fit)))
}

cases <- list()
for (data in c("continuous", "continuous3", "binary", "binary3")) for (nodesize in c(1, 9)) {
  options <- list(ntree = 100, nodesize = nodesize, importance = TRUE, proximity = TRUE)
  cases[[paste0(data, "-nodesize", nodesize)]] <- make_seeded_case("randomForest", data, options, 30, summarise)
}
write_reference(cases, "breiman.json")
