# Saves small fits as R users do, with R's results for them. The data is simulated, but for breast.
source("shared.R")
dir.create("r_fits", showWarnings = FALSE)
path <- function(name) file.path("r_fits", name)

set.seed(1)
n <- 130
rows <- data.frame(
  x = round(rnorm(n), 2),
  k = sample(1:9, n, TRUE),
  # No training row has the level "b" or "low".
  f = factor(sample(c("a", "c", "d", "\u00e9"), n, TRUE), c("\u00e9", "d", "c", "b", "a")),
  o = ordered(sample(c("none", "mid", "high"), n, TRUE), c("none", "low", "mid", "high")),
  l = runif(n) > 0.5,
  g = factor(sample(40, n, TRUE), 1:40),
  h = factor(sprintf("h%02d", sample(70, n, TRUE)), sprintf("h%02d", 1:70)),
  day = as.Date("2020-01-01") + sample(400, n, TRUE)
)
risk <- with(rows, 1.5 * x + (f == "a") + (o == "high") + as.integer(g) %% 2 + rnorm(n))
rows$y <- factor(ifelse(risk > 2, "yes", "no"))
rows$z <- cut(risk, c(-Inf, 0, 2, Inf), c("small", "medium", "big"))
rows$f[126:130] <- "b"
rows$o[121:127] <- "low"
write.csv(rows, path("rows.csv"), row.names = FALSE, fileEncoding = "UTF-8")

new <- rows[91:n, ]
usual <- c("x", "k", "f", "o", "l", "g")
d <- rows[1:90, c(usual, "y")]
d3 <- rows[1:90, c(usual, "z")]
gappy <- d
gappy$x[c(2, 11, 30)] <- NA
gappy$f[c(5, 11)] <- NA
unlabelled <- gappy
unlabelled$y[7] <- NA
emptied <- transform(d, y = factor(y, c("yes", "maybe", "no")))

fits <- suppressWarnings(list(
  rfq = imbalanced(y ~ ., d, ntree = 12, importance = TRUE),
  brf = imbalanced(y ~ ., d, ntree = 8, method = "brf"),
  standard = imbalanced(y ~ ., d, ntree = 8, method = "standard"),
  ratio = imbalanced(y ~ ., d, ntree = 8, ratio = 0.5),
  fast = imbalanced(y ~ ., d, ntree = 8, fast = TRUE, forest = TRUE),
  three = rfsrc(z ~ ., d3, ntree = 12, importance = TRUE, block.size = 4, membership = TRUE),
  wide = rfsrc(y ~ x + g + h, rows[1:90, c("x", "g", "h", "y")], ntree = 8),
  lean = rfsrc(y ~ ., d, ntree = 8, save.memory = TRUE, samptype = "swr", case.wt = rep(1:2, 45)),
  omit = rfsrc(y ~ ., gappy, ntree = 8, nodesize = 4, perf.type = "brier"),
  impute = rfsrc(y ~ ., gappy, ntree = 8, na.action = "na.impute"),
  unlabelled = rfsrc(y ~ ., unlabelled, ntree = 8, na.action = "na.impute"),
  nimpute = rfsrc(y ~ ., gappy, ntree = 8, na.action = "na.impute", nimpute = 2),
  unbagged = rfsrc(y ~ ., d, ntree = 4, bootstrap = "none"),
  by_user = rfsrc(y ~ ., d, ntree = 4, bootstrap = "by.user", samp = rmultinom(4, 60, rep(1, 90))),
  emptied = rfsrc(y ~ ., emptied, ntree = 8),
  anonymous = rfsrc.anonymous(y ~ ., d, ntree = 8),
  stumps = rfsrc(y ~ ., d, ntree = 14, sampsize = 5),
  formula = randomForest(y ~ ., d, ntree = 20, importance = TRUE),
  xy = randomForest(d[usual], d$y,
    ntree = 20, cutoff = c(0.7, 0.3), classwt = c(1, 3), keep.inbag = TRUE, localImp = TRUE,
    norm.votes = FALSE, nodesize = 3, strata = d$y, sampsize = c(yes = 15, no = 25)
  ),
  breiman3 = randomForest(z ~ ., d3, ntree = 20, cutoff = c(0.3, 0.5, 0.2), maxnodes = 2 * 4, keep.inbag = TRUE),
  na_omit = randomForest(y ~ ., gappy, ntree = 20, na.action = na.omit, replace = FALSE),
  transforms = randomForest(factor(x > 0) ~ k + log(k) + I(k^2 - 1) + factor(k > 4) + f, d, ntree = 20),
  dated = randomForest(y ~ x + day, rows[1:90, ], ntree = 20),
  matrix = randomForest(unname(as.matrix(d[1:2])), d$y, ntree = 20)
))
fits$grown <- grow(randomForest(y ~ ., d, ntree = 10, keep.inbag = TRUE), 10)
fits$trees_alone <- fits$standard$forest

describe <- function(fit, name) {
  saveRDS(fit, path(paste0(name, ".rds")), compress = "xz")
  if (inherits(fit, "randomForest")) {
    if (name == "matrix") new <- unname(as.matrix(new[1:2]))
    return(list(
      new = unclass(predict(fit, new, "prob")), new_class = predict(fit, new),
      oob = unclass(fit$votes / rowSums(fit$votes)), class_oob = fit$predicted,
      oob_times = fit$oob.times, err_rate = fit$err.rate, confusion = fit$confusion,
      importance = importance(fit), inbag = fit$inbag, leaves = colSums(fit$forest$nodestatus == -1)
    ))
  }
  predicted <- predict(fit, new[fit$xvar.names])
  list(
    new = predicted$predicted, new_class = predicted$class, all = fit$predicted,
    oob = fit$predicted.oob, class_oob = fit$class.oob, err_rate = fit$err.rate,
    importance = fit$importance, inbag = fit$inbag, leaves = fit$leaf.count
  )
}
described <- Map(describe, fits, names(fits))

depths <- function(name, ...) {
  result <- max.subtree(fits[[name]], ...)
  result$nodes.at.depth <- head(result$nodes.at.depth, 20)
  list(fit = name, options = list(...), result = Filter(Negate(is.null), result))
}
subtrees <- c(
  lapply(c("rfq", "brf", "standard", "three", "wide", "stumps"), depths, sub.order = TRUE),
  lapply(c("rfq", "three", "omit", "stumps"), depths, conservative = TRUE),
  lapply(c(0, 1, 3, 5), function(order) depths("three", max.order = order)),
  list(depths("stumps", max.order = 0, conservative = TRUE))
)
json <- gzfile(path("answers.json.gz"), "w")
answers <- list(fits = lapply(described, Filter, f = Negate(is.null)), subtrees = subtrees)
writeLines(jsonlite::toJSON(answers, digits = I(13), auto_unbox = TRUE, na = "null"), json)
close(json)

# File formats
small <- randomForest(d[1:2], d$y, ntree = 2)
tiny <- rfsrc(y ~ x + f, d[1:30, ], ntree = 2)
saveRDS(small, path("gzip.rds"))
saveRDS(small, path("bzip2.rds"), compress = "bzip2")
saveRDS(small, path("plain.rds"), compress = FALSE)
saveRDS(tiny, path("version2.rds"), version = 2)
saveRDS(1, path("ascii.rds"), ascii = TRUE)
oddities <- list(
  1:5, as.character(1:3), as.character(c(0.5, 2)), sort(c(3, 1, 2)), 2^31 + 0:1, c(NA, "a"),
  iconv("\u00e9", "UTF-8", "latin1"), as.numeric(3:1), 1i, as.raw(1), sum, `if`, quote(a + b),
  compiler::cmpfun(function(a, b = 2) for (i in a) if (i) b <- function() c(i, i)), new.env(),
  asNamespace("stats"), getClass("numeric"), new("externalptr"), expression(a), pairlist(a = 1),
  Reduce(function(a, b) call("+", a, b), 1:3000), "end"
)
save(oddities, d, tiny, file = path("workspace.RData"))
save(small, tiny, file = path("two.RData"), version = 2, compress = "xz")

# Unsupported objects
regression <- rfsrc(x ~ k, d[1:20, ], ntree = 1)
breiman_regression <- randomForest(x ~ k, d[1:20, ], ntree = 1)
treeless <- imbalanced(y ~ x, d[1:30, ], ntree = 2, fast = TRUE)
breiman_treeless <- randomForest(y ~ x, d[1:30, ], ntree = 2, keep.forest = FALSE)
prediction <- predict(tiny, d[1:3, ])
save(regression, breiman_regression, treeless, breiman_treeless, prediction, d,
  file = path("refused.RData"), compress = "xz"
)

# For the examples in the manual
breast <- na.omit(read.csv("../../datasets/breast.csv", stringsAsFactors = TRUE))
saveRDS(imbalanced(status ~ ., breast, ntree = 10), path("breast.rds"), compress = "xz")
saveRDS(randomForest(status ~ ., breast, ntree = 25), path("breast-rf.rds"), compress = "xz")

# Headers as read.csv rewrites them
headed <- setNames(d[c("x", "k", "o", "y")], make.names(c("size (cm)", "2nd_line", "% grade", "is ill?")))
plain <- rfsrc(is.ill. ~ ., headed, ntree = 4)
breiman <- randomForest(is.ill. ~ . + log(X2nd_line), headed, ntree = 4)
save(plain, breiman, file = path("headed.RData"), compress = "xz")
