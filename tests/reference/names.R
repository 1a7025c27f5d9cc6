# Stores the functions that both packages export, each with the names of its arguments.
source("shared.R")

arguments <- function(package) {
  space <- asNamespace(package)
  methods <- getNamespaceInfo(space, "S3methods")[, 3]
  names <- sort(union(getNamespaceExports(space), methods))
  sapply(names, function(name) as.list(setdiff(names(formals(get(name, space))), "...")), simplify = FALSE)
}
write_reference(c(arguments("randomForestSRC"), arguments("randomForest")), "names.json")
