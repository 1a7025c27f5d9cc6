# Stores subsample()'s replicates and the intervals that extract.subsample() makes of them.
source("shared.R")

data <- read_data("continuous")
fit <- grow_seeded("imbalanced", data, list(ntree = 100, importance = "permute", block.size = 10), 1)
replicates <- subsample(fit, B = 40, verbose = FALSE)
raw <- extract.subsample(replicates, raw = TRUE)

intervals <- function(alpha) {
  tables <- extract.subsample(replicates, alpha = alpha)
  list(alpha = alpha, se_z = unname(tables$se.Z), se_jk_z = unname(tables$se.jk.Z),
       var_sel = as.list(tables$var.sel), var_sel_z = as.list(tables$var.sel.Z),
       var_jk_sel_z = as.list(tables$var.jk.sel.Z))
}

# `replicates` has a row per replicate and a column per name.
write_reference(list(n = fit$n, subratio = replicates$subratio, names = names(raw$vmp), vimp = unname(raw$vmp),
           replicates = unname(t(raw$vmpS)), intervals = lapply(c(0.05, 0.3), intervals)),
      "subsample.json", digits = I(17))
