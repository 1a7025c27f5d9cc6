# Saves a fit from randomForestSRC 3.4.1, whose importance by class is multiplied by e.
suppressMessages(library(randomForestSRC))
stopifnot(packageVersion("randomForestSRC") == "3.4.1")
options(rf.cores = 1, mc.cores = 1)
set.seed(1)
rows <- read.csv("r_fits/rows.csv", stringsAsFactors = TRUE)[1:90, c("x", "k", "y")]
fit <- rfsrc(y ~ ., rows, ntree = 8, importance = TRUE, perf.type = "brier", seed = -1)
saveRDS(fit, "r_fits/version_3_4_1.rds", compress = "xz")
