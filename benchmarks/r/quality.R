# Probabilities and labels for the rows marked held_out, from a forest grown on the others.
source("exchange.R")

predict_fold <- function(fold) {
  held_out <- fold$held_out == 1
  fold <- fold[setdiff(names(fold), c("fold", "held_out"))]
  set.seed(settings$seed)
  fit <- imbalanced(y ~ ., fold[!held_out, ], ntree = settings$ntree, method = settings$method,
                    seed = -settings$seed)
  prediction <- predict(fit, fold[held_out, names(fold) != "y"])
  list(score = prediction$predicted[, "pos"], called = prediction$class == "pos")
}
write_result(unname(lapply(split(data, data$fold), predict_fold)))
