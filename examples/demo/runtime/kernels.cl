// The demo's kernels, in what OpenCL C, CUDA and C++ have in common. Whoever compiles this file
// defines KERNEL, which gives each one the parameters `out`, `in` and `value`, and defines ITEM,
// GROUP_SIZE and CONSTANTS.

KERNEL(fill) { out[ITEM] = value * 1000u + GROUP_SIZE; }

KERNEL(add) { out[ITEM] = in[ITEM] + value; }

KERNEL(mark) {
  if (ITEM == value) out[ITEM] = 1u;
}

// One step of a linear congruential generator whose state is `in`.
KERNEL(draw) { out[ITEM] = in[ITEM] * 1664525u + 1013904223u; }

// Convolves a row of sawtooth pixels with the first `value` weights of `in`.
KERNEL(blur) {
  unsigned sum = 0u;
  for (unsigned tap = 0u; tap < value; ++tap) sum += in[tap] * ((ITEM + tap) * 37u % 256u);
  out[ITEM] = sum;
}

KERNEL(add_constants) { out[ITEM] = CONSTANTS[ITEM] + value; }

KERNEL(scale_constants) { out[ITEM] = CONSTANTS[ITEM] * value; }
