"""The extensions to numba: compiler pipelines, the kernel cache and SIMD intrinsics."""
