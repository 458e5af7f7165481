# The models, and the keys that the transformers share.

noinst_LTLIBRARIES += plugins/libparts.la
plugins_libparts_la_SOURCES = \
	plugins/models/common/keys.h \
	plugins/models/common/mup.c \
	plugins/models/common/mup.h \
	plugins/models/common/positions.c \
	plugins/models/common/positions.h \
	plugins/models/common/rotary.c \
	plugins/models/common/rotary.h

plugin_LTLIBRARIES += plugins/model-gpt2.la
plugins_model_gpt2_la_SOURCES = \
	plugins/models/gpt/aliases.c \
	plugins/models/gpt/experts.c \
	plugins/models/gpt/gpt.h \
	plugins/models/gpt/graph.c \
	plugins/models/gpt/layers.c \
	plugins/models/gpt/linear_attention.c \
	plugins/models/gpt/linear_attention.h \
	plugins/models/gpt/params.c \
	plugins/models/gpt/presets.c \
	plugins/models/gpt/families/gemma2.c \
	plugins/models/gpt/families/gemma3.c \
	plugins/models/gpt/families/gpt2.c \
	plugins/models/gpt/families/gpt_neox.c \
	plugins/models/gpt/families/granite.c \
	plugins/models/gpt/families/granitemoe.c \
	plugins/models/gpt/families/index.c \
	plugins/models/gpt/families/llama.c \
	plugins/models/gpt/families/llama_like.c \
	plugins/models/gpt/families/mistral.c \
	plugins/models/gpt/families/mixtral.c \
	plugins/models/gpt/families/moe.c \
	plugins/models/gpt/families/olmo2.c \
	plugins/models/gpt/families/phi3.c \
	plugins/models/gpt/families/qwen2.c \
	plugins/models/gpt/families/qwen3.c \
	plugins/models/gpt/families/qwen3_5.c \
	plugins/models/gpt/families/qwen3_5_moe.c \
	plugins/models/gpt/families/qwen3_moe.c \
	plugins/models/gpt/families/rope.c \
	plugins/models/gpt/families/shared.c \
	plugins/models/gpt/families/shared.h \
	plugins/models/gpt/families/smollm3.c \
	plugins/models/gpt/families/windows.c
plugins_model_gpt2_la_LIBADD = plugins/libparts.la $(SDK)
plugins_model_gpt2_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/model-bert.la
plugins_model_bert_la_SOURCES = \
	plugins/models/bert/aliases.c \
	plugins/models/bert/bert.h \
	plugins/models/bert/graph.c \
	plugins/models/bert/params.c \
	plugins/models/bert/relative.c \
	plugins/models/bert/families/bert.c \
	plugins/models/bert/families/deberta_v2.c \
	plugins/models/bert/families/distilbert.c \
	plugins/models/bert/families/mpnet.c \
	plugins/models/bert/families/roberta.c \
	plugins/models/bert/families/shared.c \
	plugins/models/bert/families/shared.h
plugins_model_bert_la_LIBADD = plugins/libparts.la $(SDK)
plugins_model_bert_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/model-modernbert.la
plugins_model_modernbert_la_SOURCES = \
	plugins/models/modernbert/family.c \
	plugins/models/modernbert/graph.c \
	plugins/models/modernbert/modernbert.h \
	plugins/models/modernbert/params.c
plugins_model_modernbert_la_LIBADD = $(SDK) -lm
plugins_model_modernbert_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/model-fc_mnist.la
plugins_model_fc_mnist_la_SOURCES = plugins/models/fc_mnist.c
plugins_model_fc_mnist_la_LIBADD = $(SDK)
plugins_model_fc_mnist_la_LDFLAGS = $(PLUGIN_FLAGS)

# Release 0.1 installed BERT's heads as plugins of their own, which would hide the aliases.
$(install_plugins): remove-old-models
.PHONY: remove-old-models
remove-old-models:
	rm -f '$(DESTDIR)$(plugindir)'/model-bert-classifier.* '$(DESTDIR)$(plugindir)'/model-bert-qa.*
