# Saves caret, tidymodels and edited randomForest fits, with R's probabilities. The data is simulated.
source("shared.R")
suppressMessages({
  library(caret)
  library(parsnip)
  library(workflows)
  library(recipes)
})
dir.create("r_wrappers", showWarnings = FALSE)
make_path <- function(name) file.path("r_wrappers", name)

set.seed(1)
n <- 200
rows <- data.frame(
  age = round(rnorm(n, 60, 10)),
  dose = round(rexp(n) + 0.1, 1),
  k = sample(c(2, 4, 10), n, TRUE),
  sex = factor(sample(c("m", "f"), n, TRUE), c("m", "f")),
  site = factor(sample(c("St. Mary's", "a:b", "caf\u00e9", "01"), n, TRUE)),
  band = sample(c("<30", "30-60", ">60"), n, TRUE),
  ward = sample(c("a b", "Ab", "ac", "B", "_c"), n, TRUE),
  grade = ordered(sample(c("low", "mid", "high"), n, TRUE), c("low", "mid", "high")),
  stage = ordered(sample(c("I", "II", "III", "IV", "V"), n, TRUE)),
  smoker = runif(n) > 0.6,
  `bmi (kg)` = round(rnorm(n, 25, 3)),
  `care unit` = factor(sample(c("x", "y"), n, TRUE)),
  day = as.Date("2020-01-01") + sample(400, n, TRUE),
  check.names = FALSE
)
risk <- with(rows, (age - 60) / 8 + (sex == "m") + (band == ">60") + smoker + rnorm(n))
rows$y <- factor(ifelse(risk > 2, "yes", "no"))
rows$z <- cut(risk, c(-Inf, 0, 2, Inf), c("small", "medium", "big"))
write.csv(rows, make_path("rows.csv"), row.names = FALSE, fileEncoding = "UTF-8")
d <- rows[1:100, ]
new <- rows[101:n, ]
incomplete <- d
incomplete$age[c(3, 40)] <- NA
predictors <- c("age", "dose", "sex", "grade", "smoker", "bmi (kg)")
icuSetCollate(locale = "en_US")

train_forest <- function(..., method = "rf", control = list(method = "none"), mtry = 2) {
  control <- do.call(trainControl, control)
  fit <- train(..., method = method, ntree = 12, tuneGrid = data.frame(mtry), trControl = control)
  fit$modelInfo <- fit$modelInfo["label"] # Keeps caret's code out of the files.
  fit
}
train_in_function <- function() {
  unrelated <- list(numeric(1e5), rep("text", 1e4), new.env())
  train_forest(y ~ age + sex, d,
    control = list(method = "cv", number = 2, savePredictions = "all"), mtry = 1:2, importance = TRUE
  )
}
# Adds synthetic minority rows between pairs of real ones, as SMOTE does.
interpolate_rows <- function(x, y) {
  minority <- as.matrix(x[y == "yes", ])
  added <- (minority + minority[sample(nrow(minority)), ]) / 2
  list(x = rbind(as.matrix(x), added), y = c(y, y[y == "yes"]))
}
with_contrasts <- function(contrasts, code) {
  previous <- options(contrasts = contrasts)
  on.exit(options(previous))
  code
}
resample_by <- function(sampling, ...) list(method = "none", sampling = sampling, ...)
standardize <- c("center", "scale")
foreach::registerDoSEQ()
fits <- suppressWarnings(list(
  formula = train_forest(y ~ . - z - day, d, keep.inbag = TRUE),
  scaled = train_forest(y ~ age + dose + site + stage + `bmi (kg)`, d, preProcess = standardize),
  interactions = train_forest(y ~ age * sex + site:smoker + grade * dose + log(dose) + I(age^2) + factor(k), d),
  no_intercept = train_forest(y ~ 0 + age + smoker + band + factor(k > 2), d),
  sum_contrasts = with_contrasts(c("contr.sum", "contr.helmert"), train_forest(y ~ age + site + grade + smoker, d)),
  three_classes = train_forest(z ~ age + band + day, d, preProcess = "range"),
  bounded = train_forest(d[c("age", "bmi (kg)")], d$y,
    preProcess = "range", control = list(method = "none", preProcOptions = list(rangeBounds = c(-1, 2)))
  ),
  xy = train_forest(d[predictors], d$y, preProcess = standardize),
  xy_text = train_forest(d[c("age", "band", "ward")], d$y),
  xy_matrix = train_forest(as.matrix(d[c("age", "dose")]), d$y, preProcess = "center"),
  parallel = train_forest(y ~ age + sex, d, method = "parRF"),
  resampled = train_in_function(),
  trimmed = train_forest(y ~ age + band + grade + smoker, d,
    preProcess = "scale", control = list(method = "none", returnData = FALSE, trim = TRUE)
  ),
  omitted = train_forest(y ~ age + sex, incomplete, na.action = na.omit),
  roughfixed = train_forest(y ~ age + sex, incomplete, na.action = na.roughfix),
  up = train_forest(y ~ age + dose + sex, d, control = resample_by("up"), importance = TRUE),
  up_without_rows = train_forest(y ~ age + dose + sex, d, control = resample_by("up", returnData = FALSE)),
  down = train_forest(d[predictors], d$y, control = resample_by("down"), preProcess = standardize),
  synthetic = train_forest(y ~ age + dose + sex, d, control = resample_by(interpolate_rows)),
  scale_term = train_forest(y ~ scale(age) + as.numeric(grade) + I(sex == "m"), d),
  oversampled = train_forest(y ~ age + dose + sex, d[c(1:100, which(d$y == "yes")), ]),
  caret_recipe = train_forest(recipe(y ~ age + sex + band, d), d)
))
predict_caret <- function(fit) {
  fit$modelInfo <- getModelInfo(fit$method, regex = FALSE)[[1]]
  as.matrix(predict(fit, new, type = "prob"))
}
expected <- lapply(fits, predict_caret)

model <- rand_forest("classification", "randomForest", trees = 12)
tidy_formula <- y ~ age + log(dose) + sex + band + grade + smoker + `bmi (kg)` + `care unit`
with_indicators <- hardhat::default_formula_blueprint(indicators = "one_hot")
tidy_fits <- list(
  parsnip = fit(model, y ~ age + log(dose) + sex + grade + smoker, d),
  parsnip_xy = fit_xy(model, d[predictors], d$y),
  workflow = fit(workflow(tidy_formula, model), d),
  workflow_interaction = fit(workflow(z ~ age * dose + sex, model), d),
  workflow_indicators = fit(add_formula(workflow(spec = model), y ~ age + site + band, blueprint = with_indicators), d),
  workflow_variables = fit(workflow(workflow_variables(y, c(age, sex, grade, smoker, band)), model), d),
  workflow_recipe = fit(workflow(recipe(y ~ age + sex + band + grade + smoker, d), model), d)
)
expected <- c(expected, lapply(tidy_fits, function(fit) as.matrix(predict(fit, new, type = "prob"))))

grow_forest <- function(...) randomForest(y ~ age + dose + sex, d, ntree = 12, ...)
remove_components <- function(fit, names) replace(fit, names, NULL)
plain_fits <- list(
  combined = randomForest::combine(grow_forest(keep.inbag = TRUE), grow_forest()),
  combined_last = randomForest::combine(grow_forest(), grow_forest(keep.inbag = TRUE)),
  slimmed = remove_components(grow_forest(), c("y", "votes", "predicted", "oob.times")),
  without_y = remove_components(grow_forest(), "y"),
  without_predicted = remove_components(grow_forest(), c("predicted", "err.rate", "call")),
  minimal = remove_components(grow_forest(), c("y", "votes", "predicted", "oob.times", "confusion", "err.rate")),
  text = randomForest(y ~ age + band + ward, d, ntree = 12),
  text_xy = randomForest(d[c("age", "band", "ward")], d$y, ntree = 12),
  text_digits = randomForest(y ~ age + k, transform(d, k = as.character(k)), ntree = 12),
  final_model = train_forest(d[predictors], d$y)$finalModel
)
new_as_text <- replace(new, "k", list(as.character(new$k)))
expected <- c(expected, lapply(plain_fits, function(fit) unclass(predict(fit, new_as_text, "prob"))))
icuSetCollate(locale = "ASCII")
plain_fits$text_ascii <- randomForest(y ~ age + band + ward, d, ntree = 12)
expected$text_ascii <- unclass(predict(plain_fits$text_ascii, new, "prob"))

# An order of no common locale: this collation compares digits as numbers.
icuSetCollate(locale = "en_US@colNumeric=yes")
new_as_text$k <- paste0("k", new$k)
plain_fits$text_numeric <- randomForest(y ~ age + k, transform(d, k = paste0("k", k)), ntree = 12)
expected$text_numeric <- unclass(predict(plain_fits$text_numeric, new_as_text, "prob"))

normalized <- fit(workflow(step_normalize(recipe(y ~ age + dose, d), age), model), d)
unsupported <- suppressWarnings(list(
  pca = train_forest(y ~ age + dose + k, d, preProcess = "pca"),
  box_cox = train_forest(y ~ age + dose, d, preProcess = c("BoxCox", "center")),
  imputed = train_forest(y ~ age + dose, d, preProcess = "medianImpute"),
  filtered = train_forest(y ~ age + dose + I(0 * k), d, preProcess = "nzv"),
  polynomial = train_forest(y ~ poly(age, 2) + dose, d),
  custom = replace(fits$parallel, "method", "custom"),
  postprocessed = fit(add_tailor(workflow(y ~ age, model), tailor::adjust_probability_threshold(tailor::tailor(), 0.2)), d),
  caret_regression = train_forest(age ~ dose + k, d),
  caret_glm = replace(train(y ~ age, d, method = "glm", trControl = trainControl("none")), c("modelInfo", "finalModel"), NULL),
  caret_steps = train_forest(step_log(recipe(y ~ age + dose, d), dose), d),
  scaled_final_model = train_forest(y ~ age + dose, d, preProcess = standardize)$finalModel,
  dummy_final_model = fits$parallel$finalModel,
  recipe_steps = normalized,
  engine_fit = extract_fit_engine(normalized),
  ranger_engine = fit(rand_forest("classification", "ranger", trees = 1), y ~ age, d),
  untrained = workflow(y ~ age, model)
))

save_list <- function(objects, name) {
  save(list = names(objects), envir = list2env(objects), file = make_path(name), compress = "xz")
}
save_list(c(fits, tidy_fits, plain_fits, unsupported), "fits.RData")
saveRDS(fits$scaled, make_path("caret.rds"), compress = "xz")
save_list(list(fit = fits$parallel, final = fits$parallel$finalModel, glm = unsupported$caret_glm, d = d), "workspace.RData")
json <- gzfile(make_path("expected.json.gz"), "w")
contrasts <- lapply(2:12, function(count) sprintf("%a", contr.poly(count)))
writeLines(jsonlite::toJSON(list(probabilities = lapply(expected, unname), contrasts = contrasts), digits = I(13)), json)
close(json)
