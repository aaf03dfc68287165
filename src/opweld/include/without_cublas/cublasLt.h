// cuBLASLt's declarations for an nvcc that has no cuBLAS: see cublas_v2.h.
#pragma once

#include "cublas_v2.h"
// It needs the types that the line above brings.
#include "../cpu/libraries/cublas_lt_names.h"

#define OW_DESCRIPTION(Name) \
    OW_OF_CUBLAS(Lt##Name##Create) OW_OF_CUBLAS(Lt##Name##Destroy) OW_OF_CUBLAS(Lt##Name##SetAttribute)
OW_DESCRIPTION()
OW_DESCRIPTION(MatmulDesc)
OW_DESCRIPTION(MatrixLayout)
OW_DESCRIPTION(MatmulPreference)
#undef OW_DESCRIPTION
OW_OF_CUBLAS(LtMatmulAlgoGetHeuristic)
OW_OF_CUBLAS(LtMatmul)
