cc_import(
    name = "library",
    shared_library = "lib/libgpulease.so.1",
)

cc_library(
    name = "gpulease",
    hdrs = glob(["include/gpulease/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
    deps = [":library"],
)
