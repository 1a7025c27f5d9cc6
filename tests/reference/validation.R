# Stores the outputs of rms::val.prob and pROC for simulated risks in validation.json.
# Run from this directory: Rscript validation.R, and then python decision_curves.py
suppressMessages({
  library(rms)
  library(pROC)
})

simulate <- function(seed, n, centre, decimals, lowest = 10^-decimals) {
  set.seed(seed)
  log_odds <- rnorm(n, centre, 1.3)
  list(
    y = as.integer(runif(n) < plogis(0.7 * log_odds - 0.4)),
    p = pmin(pmax(round(plogis(log_odds), decimals), lowest), 1 - lowest),
    weights = sample(4, n, TRUE)
  )
}

compute_outputs <- function(y, p) {
  curve <- roc(y, p, levels = 0:1, direction = "<")
  list(
    val_prob = as.list(val.prob(p, y, pl = FALSE)[c("Intercept", "Slope", "Eavg", "Brier")]),
    citl = unname(coef(glm(y ~ 1, binomial, offset = qlogis(p)))),
    auc = as.numeric(auc(curve)),
    sens = curve$sensitivities, spec = curve$specificities
  )
}

# Neither package takes weights as counts here, so they get copies of the rows.
case <- function(data) {
  c(data, list(
    plain = compute_outputs(data$y, data$p),
    copied = compute_outputs(rep(data$y, data$weights), rep(data$p, data$weights))
  ))
}

jsonlite::write_json(
  list(
    versions = lapply(c(rms = "rms", pROC = "pROC"), function(name) format(packageVersion(name))),
    cases = list(
      continuous = case(simulate(1, 250, -1.5, 6)),
      tied = case(simulate(2, 301, -1, 1)),
      rare = case(simulate(3, 1000, -5, 3)),
      mostly_one_value = case(simulate(4, 500, -4.5, 2, lowest = 0.03))
    )
  ),
  "validation.json",
  digits = I(12), auto_unbox = TRUE
)
