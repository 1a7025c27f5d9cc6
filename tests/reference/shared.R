# Helpers for the scripts that store R's outputs. Run each of them from this directory, data.R first.
suppressMessages({
  library(randomForestSRC)
  library(randomForest)
})
options(rf.cores = 1, mc.cores = 1)

read_data <- function(name) {
  if (name != "breast") return(read.csv(paste0(name, ".csv"), stringsAsFactors = TRUE))
  breast <- na.omit(read.csv("../../datasets/breast.csv", stringsAsFactors = TRUE))
  names(breast)[names(breast) == "status"] <- "y"
  breast
}

# Calls randomForest, or a fitting function of randomForestSRC, which has a seed of its own.
grow_seeded <- function(grower, data, options, seed) {
  set.seed(seed)
  if (grower != "randomForest") options$seed <- -seed
  do.call(grower, c(list(y ~ ., data), options))
}

# One stored case: how the fit was made, and each of summarise(fit)'s statistics under each seed.
make_seeded_case <- function(grower, data, options, seeds, summarise) {
  rows <- read_data(data)
  samples <- sapply(seq_len(seeds), function(seed) summarise(grow_seeded(grower, rows, options, seed)))
  list(grower = grower, data = data, options = options, samples = as.data.frame(t(samples)))
}

# The cells of a matrix, named "row:column".
flatten_table <- function(table) setNames(c(table), outer(rownames(table), colnames(table), paste, sep = ":"))

write_reference <- function(content, file, digits = I(8)) {
  jsonlite::write_json(content, file, digits = digits, auto_unbox = TRUE, dataframe = "columns")
}
