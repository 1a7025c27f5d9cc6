# Stores R's values for transforms, and its variables for formulas, in formulas.json. Some of each
# are fixed and the rest drawn at random. Run from this directory: Rscript formulas.R [how many]
count <- as.integer(c(commandArgs(TRUE), 150)[1])
set.seed(1)
data <- data.frame(
  a = c(-3, 0, 2, 5, 0.15, 2.5, NA, 1000, 0.285, -0.5, Inf, 1, 8, -Inf),
  b = c(2, 1, 0, NA, 0.1, -2, 0, 10, 3, 1.5, 2, 0.1, 2, 0.5),
  k = c(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 3, 0, -1, 3)
)

draw_operand <- function(depth) {
  sign <- sample(c("", "-", "!", "+"), 1, prob = c(12, 2, 1, 0.3))
  if (depth == 0 || runif(1) < 0.7) return(paste0(sign, sample(c("a", "b", "k", "k", 2, 3, 0.5), 1)))
  call <- sample(c("", "", "", "abs", "sign", "floor", "ceiling", "trunc", "round", "is.na"), 1)
  paste0(sign, call, "(", draw_expression(depth - 1), ")")
}
draw_expression <- function(depth) {
  symbols <- c("+", "-", "*", "/", "^", "%%", "%/%", "&", "|", "<", ">=", "==", "!=")
  parts <- replicate(sample(1:3, 1), paste(sample(symbols, 1), draw_operand(depth)))
  paste(c(draw_operand(depth), parts), collapse = " ")
}
chosen <- c(
  "10 * k %/% 2", "2 * k %% 3", "-k %% 3", "-k^2", "2^-k", "2^k^2", "2^-k * 3", "k ** 2", "k / 2 / 4",
  "k - 2 - 1", "!k > 3", "1 + !k > 3", "k > 2 | a > 0 & b > 0", "a & b", "a | b", "!a", "k + 1L",
  "a %% b", "a %/% b", "b %% a", "b %/% a", "a^b", "b^a", "a^0", "1^a", "k %/% 0.1", "k %% 0.1",
  "floor(log(a, 10))", "floor(log(a, base = 2))", "floor(log(10^k, 10))",
  "log(a, b)", "log(a)", "log2(a)", "log10(a)", "log1p(a)", "exp(b)", "expm1(b)", "sqrt(a)",
  "sin(k)", "cos(k * pi)", "tan(k)", "round(a)", "round(k / 2)", "round(a, 1)", "round(a, digits = 2)",
  "round(k / 10 + 0.05, 1)", "round(k * 5, -1)", "round(a, b)", "round(a, 400)", "round(a, -400)",
  "pmin(a, b)", "pmax(a, b)", "ifelse(a > 0, b, k)", "ifelse(b, a, 0)", "as.numeric(a > b)",
  "is.na(a / b)", "(a > 0) + TRUE", "k < 2 < 3", "k == 2 != 3"
)
transforms <- unique(c(chosen, grep("\\b[abk]\\b", replicate(count, draw_expression(1)), value = TRUE)))
values <- lapply(setNames(nm = transforms), function(text) tryCatch(
  sprintf("%.17g", as.numeric(suppressWarnings(eval(str2lang(text), data)))), error = function(e) "error"
))

term <- function(depth) {
  if (depth == 0 || runif(1) < 0.7) return(sample(c("a", "b", "c", "d", "."), 1, prob = c(3, 3, 3, 3, 1)))
  paste0("(", draw_terms(depth - 1, c("+", "+", "*", ":")), ")", sample(c("", "", "^2", "^3"), 1))
}
draw_terms <- function(depth, symbols) {
  paste(c(term(depth), replicate(sample(1:4, 1), paste(sample(symbols, 1), term(depth)))), collapse = " ")
}
formulas <- unique(c(
  "b - c %in% b + d", "a + b - a %in% b", "a * b %in% c - a - b:c", "a / b - a", "(a + b) / c - a:b:c",
  "a + b + -b", "a - -b", "-a:b + c", "a - (b - a)", ".^2 - .", "(a + b + c)^3 - (a + b + c)^2",
  replicate(count, draw_terms(1, c("+", "+", "-", "-", "-", "*", ":", "/", "%in%")))
))
columns <- data.frame(y = 0, a = 0, b = 0, c = 0, d = 0, e = 0, f = 0)
variables <- lapply(setNames(nm = formulas), function(text) {
  labels <- attr(terms(as.formula(paste("y ~", text)), data = columns), "term.labels")
  paste(sort(unique(unlist(strsplit(labels, ":")))), collapse = " ")
})

stored <- list(data = lapply(data, as.character), values = lapply(values, paste, collapse = " "), variables = variables)
jsonlite::write_json(stored, "formulas.json", auto_unbox = TRUE, pretty = TRUE, na = "string")
