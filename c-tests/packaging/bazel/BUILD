cc_binary(
    name = "cpp_program",
    srcs = ["main.cpp"],
    copts = ["-std=c++17"],
    deps = ["@gpulease"],
)
