// cuSPARSE and cuSOLVER need a GPU. A project's common header names their handles, so those are here.
#pragma once

#include "../cuComplex.h"
#include "../library_types.h"
#include "refused.h"

typedef struct cusparseContext* cusparseHandle_t;
enum cusparseStatus_t { CUSPARSE_STATUS_SUCCESS };
OW_GPU_ONLY(cusparseStatus_t, cusparseCreate)
OW_GPU_ONLY(cusparseStatus_t, cusparseDestroy)
OW_GPU_ONLY(const char*, cusparseGetErrorString)

typedef struct cusolverDnContext* cusolverDnHandle_t;
enum cusolverStatus_t { CUSOLVER_STATUS_SUCCESS };
OW_GPU_ONLY(cusolverStatus_t, cusolverDnCreate)
OW_GPU_ONLY(cusolverStatus_t, cusolverDnDestroy)
