# Stores a proximity matrix of simulated data, with its scaling, outlier scores and prototypes.
source("shared.R")

# R breaks ties at random, so a prototype is a reference only where none decides it.
is_untied <- function(proximity, y, neighbours) {
  all(sapply(levels(y), function(label) {
    radius <- apply(proximity, 1, function(row) sort(row, decreasing = TRUE)[neighbours])
    counts <- rowSums((proximity >= radius)[, y == label])
    best <- which(counts == max(counts))
    length(best) == 1 && sum(proximity[best, ] >= radius[best]) == neighbours
  }))
}

y <- factor(rep(c("a", "b", "c"), c(24, 20, 16)))
neighbours <- c(15, 20) # the first is classCenter's default
for (seed in 1:5000) {
  set.seed(seed)
  x <- data.frame(x1 = rnorm(60, as.integer(y)), x2 = rnorm(60, y == "b"), x3 = rnorm(60), x4 = rnorm(60))
  x <- round(x, 4)
  fit <- randomForest(x, y, ntree = 1000, proximity = TRUE, oob.prox = FALSE)
  untied <- all(sapply(neighbours, is_untied, proximity = fit$proximity, y = y))
  if (untied) break
}
stopifnot(untied)

pdf(NULL)
scaling <- MDSplot(fit, y, k = 3)
# `center` has a row per class and a column per predictor.
prototypes <- function(count) list(n_nbr = count, center = unname(classCenter(x, y, fit$proximity, count)))
write_reference(list(x = x, label = y, proximity = unname(fit$proximity),
           mds = list(points = unname(scaling$points), eig = scaling$eig[1:3]),
           outlier = unname(outlier(fit$proximity, y)),
           outlier_without_classes = unname(outlier(fit$proximity)),
           prototypes = lapply(neighbours, prototypes)),
      "proximity.json", digits = I(15))
