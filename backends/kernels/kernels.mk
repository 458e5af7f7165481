VECTOR_SOURCES = \
	backends/kernels/vector/activation.c \
	backends/kernels/vector/adam.c \
	backends/kernels/vector/attention.c \
	backends/kernels/vector/dropout.c \
	backends/kernels/vector/map.c \
	backends/kernels/vector/norm.c \
	backends/kernels/vector/reduce.c \
	backends/kernels/vector/rope.c \
	backends/kernels/vector/simd.h \
	backends/kernels/vector/small_product.c \
	backends/kernels/vector/softmax.c \
	backends/kernels/vector/table.c \
	backends/kernels/vector/vector.h
VECTOR_FLAGS = $(AM_CFLAGS) -ffp-contract=fast -fno-math-errno -fopenmp-simd -Wno-psabi

noinst_LTLIBRARIES += backends/kernels/libportable.la
backends_kernels_libportable_la_SOURCES = $(VECTOR_SOURCES)
backends_kernels_libportable_la_CFLAGS = $(VECTOR_FLAGS) -DISA=portable -DLANES=4
INSTRUCTION_SETS = backends/kernels/libportable.la

if X86_64
noinst_LTLIBRARIES += backends/kernels/libavx2.la backends/kernels/libavx512.la
backends_kernels_libavx2_la_SOURCES = $(VECTOR_SOURCES)
backends_kernels_libavx2_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx2 -DLANES=8 -mavx2 -mfma
backends_kernels_libavx512_la_SOURCES = $(VECTOR_SOURCES)
backends_kernels_libavx512_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx512 -DLANES=16 -mfma \
	-mavx512f -mavx512dq -mavx512bw -mavx512vl
INSTRUCTION_SETS += backends/kernels/libavx2.la backends/kernels/libavx512.la
endif

noinst_LTLIBRARIES += backends/kernels/libdispatch.la
backends_kernels_libdispatch_la_SOURCES = backends/kernels/dispatch.c backends/kernels/kernels.h
backends_kernels_libdispatch_la_LIBADD = $(INSTRUCTION_SETS)

# OpenBLAS is opened at run time; see product.c.
noinst_LTLIBRARIES += backends/kernels/libthreaded.la
backends_kernels_libthreaded_la_SOURCES = \
	backends/kernels/parallel.c \
	backends/kernels/parallel.h \
	backends/kernels/product.c \
	backends/kernels/product.h
backends_kernels_libthreaded_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
