// An extension in the usual style, for timing. Either normalise_gpu.cu or normalise_cpu.cpp completes it.
#pragma once

#include <torch/types.h>

int64_t count_rows(at::Tensor x, float length, at::Tensor out);
void normalise_into(at::Tensor x, float length, at::Tensor out);
at::Tensor normalise(at::Tensor x, float length);

void normalise_launcher(const at::Tensor& x, float length, at::Tensor& out);
