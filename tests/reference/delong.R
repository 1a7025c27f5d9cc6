# Stores pROC's DeLong tests of simulated probabilities in delong.json. Run it from this directory.
simulate <- function(seed, n, prevalence, decimals) {
  set.seed(seed)
  y <- runif(n) < prevalence
  shared <- rnorm(n)
  risks <- lapply(c(first = 1.6, second = 0.9), function(shift) {
    round(plogis(qlogis(prevalence) + 0.7 * shared + rnorm(n, shift * y, 0.7)), decimals)
  })
  curves <- lapply(risks, function(p) pROC::roc(y, p, direction = "<", quiet = TRUE))
  test <- pROC::roc.test(curves$second, curves$first, method = "delong", paired = TRUE)
  c(risks, list(
    y = as.integer(y), auc = unname(sapply(curves, function(curve) as.numeric(curve$auc))),
    bounds = as.numeric(test$conf.int), pvalue = test$p.value
  ))
}

cases <- list(distinct = simulate(1, 150, 0.15, 4), tied = simulate(2, 200, 0.3, 1))
jsonlite::write_json(cases, "delong.json", digits = I(12), auto_unbox = TRUE)
