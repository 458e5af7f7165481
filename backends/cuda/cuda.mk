CUDA_HOST_SOURCES = \
	backends/cuda/attention.c \
	backends/cuda/attention_graphs.c \
	backends/cuda/attention_graphs.h \
	backends/cuda/backend.c \
	backends/cuda/cases.c \
	backends/cuda/cases.h \
	backends/cuda/check.c \
	backends/cuda/compare.c \
	backends/cuda/compile.c \
	backends/cuda/costs.c \
	backends/cuda/cudnn_graph.c \
	backends/cuda/cudnn_graph.h \
	backends/cuda/device.h \
	backends/cuda/experts.c \
	backends/cuda/fallbacks.c \
	backends/cuda/flash.c \
	backends/cuda/fuse_rope.c \
	backends/cuda/fuse_scales.c \
	backends/cuda/fuse_sums.c \
	backends/cuda/fusion.c \
	backends/cuda/gemm.c \
	backends/cuda/gpus.c \
	backends/cuda/hybrid.c \
	backends/cuda/libraries.c \
	backends/cuda/libraries.h \
	backends/cuda/memory.c \
	backends/cuda/nodes.c \
	backends/cuda/operands.c \
	backends/cuda/optimizer.c \
	backends/cuda/output.c \
	backends/cuda/precision.c \
	backends/cuda/probe.c \
	backends/cuda/quantized.c \
	backends/cuda/replicas.c \
	backends/cuda/stages.c \
	backends/cuda/steps.c \
	backends/cuda/weights.c \
	backends/cuda/worker.c \
	backends/cuda/worker.h
CUDA_KERNELS = \
	backends/cuda/kernels/attention.cu \
	backends/cuda/kernels/attention_decode.cu \
	backends/cuda/kernels/attention_plan.cu \
	backends/cuda/kernels/causal_conv.cu \
	backends/cuda/kernels/delta_chunked.cu \
	backends/cuda/kernels/delta_recurrent.cu \
	backends/cuda/kernels/elementwise.cu \
	backends/cuda/kernels/flash_backward.cu \
	backends/cuda/kernels/flash_forward.cu \
	backends/cuda/kernels/gemm.cu \
	backends/cuda/kernels/grouped_linear.cu \
	backends/cuda/kernels/index.cu \
	backends/cuda/kernels/loss.cu \
	backends/cuda/kernels/optimizer.cu \
	backends/cuda/kernels/probes.cu \
	backends/cuda/kernels/quantized.cu \
	backends/cuda/kernels/reduce.cu \
	backends/cuda/kernels/route.cu \
	backends/cuda/kernels/rows.cu
CUDA_KERNEL_INCLUDES = \
	backends/cuda/kernels/attention.h \
	backends/cuda/kernels/attention_bias.cuh \
	backends/cuda/kernels/attention_mask.cuh \
	backends/cuda/kernels/attention_plan.cuh \
	backends/cuda/kernels/columns.cuh \
	backends/cuda/kernels/common.cuh \
	backends/cuda/kernels/delta.cuh \
	backends/cuda/kernels/experts.h \
	backends/cuda/kernels/flash.cuh \
	backends/cuda/kernels/fragments.cuh \
	backends/cuda/kernels/hybrid.h \
	backends/cuda/kernels/kernels.h \
	backends/cuda/kernels/ptx.cuh \
	backends/cuda/kernels/quantized.cuh \
	backends/cuda/kernels/quantized.h \
	backends/cuda/kernels/sort.cuh \
	backends/cuda/kernels/tensor_matmul.cuh \
	backends/cuda/kernels/tiles.cuh
EXTRA_DIST += $(CUDA_KERNELS) $(CUDA_KERNEL_INCLUDES) backends/cuda/Makefile backends/cuda/toolkit

if CUDA
cuda_objects = $(CUDA_KERNELS:.cu=.lo)
MOSTLYCLEANFILES = $(cuda_objects)
mostlyclean-local:
	rm -rf backends/cuda/kernels/.libs

.cu.lo:
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile \
		$(NVCC) $(NVCC_FLAGS) -I$(top_srcdir)/sdk/include -c -o $@ $<

$(cuda_objects): $(CUDA_KERNEL_INCLUDES) sdk/include/trainhost/ops.h sdk/include/trainhost/tensor.h

plugin_LTLIBRARIES += backends/backend-cuda.la
backends_backend_cuda_la_SOURCES = $(CUDA_HOST_SOURCES)
backends_backend_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
backends_backend_cuda_la_LIBADD = $(cuda_objects) $(SDK) $(CUDA_LIBS)
backends_backend_cuda_la_DEPENDENCIES = $(cuda_objects) $(SDK)
backends_backend_cuda_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
