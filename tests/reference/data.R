# Simulates the data sets on which R's outputs are stored. The rarest class is the last level, where
# R's rule for tied votes is the same as ours.
set.seed(1)

simulate_normal <- function(n, p) as.data.frame(matrix(round(rnorm(n * p), 6), n, dimnames = list(NULL, paste0("x", 1:p))))
two_classes <- function(signal) ifelse(signal + rlogis(length(signal)) > 2.2, "pos", "neg")
three_classes <- function(signal) cut(signal + rlogis(length(signal)), c(-Inf, 0, 2.2, Inf), c("a", "b", "c"))
write_data <- function(name, y, x) write.csv(cbind(y, x), paste0(name, ".csv"), row.names = FALSE, quote = FALSE)

x <- simulate_normal(800, 5)
write_data("continuous", two_classes(1.5 * x$x1 + x$x2 + x$x3 * x$x1), x)

x <- simulate_normal(400, 5)
write_data("continuous3", three_classes(2 * x$x1 + x$x2 + x$x3 * x$x1), x)

x <- as.data.frame(1 * (simulate_normal(400, 8) > 0.25))
signal <- 2.5 * x$x1 + 1.5 * x$x2 + 2 * x$x3 * x$x1 - 1
write_data("binary", two_classes(signal), x)
write_data("binary3", three_classes(signal - 0.5), x)

# From two values to dozens, one column that is mostly zero and one that is constant.
x <- with(simulate_normal(600, 6), data.frame(
  x1 = round(x1), x2 = round(x2, 1), x3 = 1 * (x3 > 1), x4 = round(pmax(x4 - 0.8, 0), 2),
  x5 = round(exp(x5)), x6 = round(3 * x6), x7 = 1
))
write_data("ties", two_classes(1.2 * x$x1 + x$x2 + x$x3 + x$x4 - 0.5), x)

draw_levels <- function(count) sprintf("L%02d", sample(count, 600, replace = TRUE))
draw_effects <- function(column) rnorm(length(unique(column)))[factor(column)]
x <- cbind(simulate_normal(600, 2), f2 = draw_levels(2), f4 = draw_levels(4), f7 = draw_levels(7), f20 = draw_levels(20))
write_data("factors", two_classes(x$x1 + draw_effects(x$f4) + draw_effects(x$f7) + draw_effects(x$f20)), x)
