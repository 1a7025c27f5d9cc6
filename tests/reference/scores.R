# Stores randomForestSRC's scores for simulated labels and probabilities in scores.json.
# Run from the project's root: Rscript tests/reference/scores.R
suppressMessages(library(randomForestSRC))

simulate <- function(seed, n, prevalence, levels, decimals) {
  set.seed(seed)
  rare <- runif(n) < prevalence
  p <- round(plogis(qlogis(prevalence) + rnorm(n, 1.5 * rare - 0.4)), decimals)
  list(y = factor(ifelse(rare, "rare", "common"), levels), p = p)
}

summarise_at_threshold <- function(y, prob, threshold, robust) {
  perf <- get.imbalanced.performance(y, prob, threshold, confusion = TRUE, robust = robust)
  list(
    threshold = threshold, robust = robust,
    values = unclass(perf)[1:20], confusion = unname(perf$confusion),
    rand = as.list(attr(perf, "rand")$metrics),
    expected = unname(attr(perf, "rand")$confusion.expected)
  )
}

compute_scores <- function(y, prob) {
  list(
    y = as.character(y), levels = levels(y),
    auc = get.auc(y, prob), logloss = get.logloss(y, prob),
    brier_norm = get.brier.error(y, prob), brier = get.brier.error(y, prob, FALSE),
    brier_terms = unname(get.brier.error(y, prob, vector = TRUE)),
    confusion = unname(get.confusion(y, prob))
  )
}

two_classes <- function(data, curve = FALSE) {
  y <- data$y
  prob <- cbind(common = 1 - data$p, rare = data$p)[, levels(y)]
  best <- function(measure, ngrid) {
    row <- get.imbalanced.optimize(y, prob, measure = measure, ngrid = ngrid, plot.it = FALSE)
    list(measure = measure, ngrid = ngrid, row = as.integer(rownames(row)), values = as.list(row))
  }
  # The PR helpers get a vector: of two columns they take the second, even if it is the majority's.
  c(compute_scores(y, prob), list(
    p = data$p, rfq = get.rfq.threshold(y), pr_auc = get.pr.auc(y, data$p),
    pr_curve = if (curve) unname(unique(as.matrix(get.pr.curve(y, data$p)))),
    summaries = list(
      summarise_at_threshold(y, prob, NULL, FALSE), summarise_at_threshold(y, prob, 0.3, FALSE),
      summarise_at_threshold(y, prob, NULL, TRUE)
    ),
    optima = unname(Map(best, c("gmean", "F1", "F1mod", "F1modgmean"), c(1000, 101, 501, 1000)))
  ))
}

many_classes <- function(seed, n, k) {
  set.seed(seed)
  y <- factor(sample(letters[1:k], n, TRUE, prob = 1:k))
  weights <- matrix(sample(1000, n * k), n) + 400 * model.matrix(~ y - 1)
  prob <- weights / rowSums(weights)
  colnames(prob) <- levels(y)
  c(compute_scores(y, prob), list(weights = unname(weights)))
}

# R breaks a tie between classes at random, so no probability is exactly one half.
remove_ties <- function(data) within(data, p[p == 0.5] <- 0.6)
extreme <- remove_ties(simulate(3, 60, 0.25, c("common", "rare"), 2))
extreme$p[which(extreme$y == "rare")[1:2]] <- c(0, 1)
extreme$p[which(extreme$y == "common")[1:2]] <- c(0, 1)

jsonlite::write_json(
  list(
    version = as.character(packageVersion("randomForestSRC")),
    two = list(
      continuous = two_classes(simulate(1, 200, 0.1, c("common", "rare"), 6)),
      tied_minority_first = two_classes(remove_ties(simulate(2, 150, 0.2, c("rare", "common"), 1)), TRUE),
      zeros_and_ones = two_classes(extreme)
    ),
    many = list(three = many_classes(4, 40, 3), five = many_classes(5, 60, 5))
  ),
  "tests/reference/scores.json",
  digits = NA, auto_unbox = TRUE, null = "null"
)
