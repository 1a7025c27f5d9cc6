# The R end of run_r() in common.py: sets `data` and `settings`, and defines write_result().
suppressMessages(library(randomForestSRC))
options(rf.cores = 1, mc.cores = 1)

directory <- commandArgs(trailingOnly = TRUE)[1]
data <- read.csv(file.path(directory, "data.csv"), stringsAsFactors = TRUE, na.strings = "")
settings <- jsonlite::read_json(file.path(directory, "settings.json"), simplifyVector = TRUE)

write_result <- function(result) {
  # An rfsrc traceback prints the entire data set, so only the message is shown.
  result <- tryCatch(result, error = function(e) {
    message(conditionMessage(e))
    quit(status = 1)
  })
  jsonlite::write_json(result, file.path(directory, "result.json"), digits = NA, na = "null")
}
