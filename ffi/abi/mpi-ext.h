/* Where programs that were written for Open MPI look for extensions. Ferrule's are in mpi.h. */
#ifndef FERRULE_MPI_EXT_H
#define FERRULE_MPI_EXT_H

#include <mpi.h>

/* The library can take CUDA's memory. MPIX_Query_cuda_support says whether this node has a driver. */
#define MPIX_CUDA_AWARE_SUPPORT 1
#define OMPI_HAVE_MPI_EXT_CUDA 1
#define MPIX_ROCM_AWARE_SUPPORT 0

#define OMPI_HAVE_MPI_EXT_FTMPI 1
#define OMPI_HAVE_MPIX_COMM_GET_FAILED 1
#define OMPI_HAVE_MPIX_COMM_ACK_FAILED 1

#endif
