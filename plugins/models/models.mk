# The models, and what the transformers share.

noinst_LTLIBRARIES += plugins/libparts.la
plugins_libparts_la_SOURCES = \
	plugins/models/common/activations.c \
	plugins/models/common/activations.h \
	plugins/models/common/families.h \
	plugins/models/common/keys.h \
	plugins/models/common/mup.c \
	plugins/models/common/mup.h \
	plugins/models/common/parts.c \
	plugins/models/common/parts.h \
	plugins/models/common/positions.c \
	plugins/models/common/positions.h \
	plugins/models/common/rotary.c \
	plugins/models/common/rotary.h

plugin_LTLIBRARIES += plugins/model-gpt2.la
plugins_model_gpt2_la_SOURCES = \
	plugins/models/gpt/aliases.c \
	plugins/models/gpt/families.c \
	plugins/models/gpt/gpt.h \
	plugins/models/gpt/graph.c \
	plugins/models/gpt/params.c \
	plugins/models/gpt/rope.c
plugins_model_gpt2_la_LIBADD = plugins/libparts.la $(SDK)
plugins_model_gpt2_la_LDFLAGS = $(PLUGIN_FLAGS)

noinst_LTLIBRARIES += plugins/libbert.la
plugins_libbert_la_SOURCES = \
	plugins/models/bert/aliases.c \
	plugins/models/bert/bert.h \
	plugins/models/bert/encoder.c \
	plugins/models/bert/families.c \
	plugins/models/bert/params.c
plugins_libbert_la_LIBADD = plugins/libparts.la

plugin_LTLIBRARIES += plugins/model-bert.la
plugins_model_bert_la_SOURCES = plugins/models/bert/pretraining.c
plugins_model_bert_la_LIBADD = plugins/libbert.la $(SDK)
plugins_model_bert_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/model-bert-classifier.la
plugins_model_bert_classifier_la_SOURCES = plugins/models/bert/classifier.c
plugins_model_bert_classifier_la_LIBADD = plugins/libbert.la $(SDK)
plugins_model_bert_classifier_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/model-bert-qa.la
plugins_model_bert_qa_la_SOURCES = plugins/models/bert/qa.c
plugins_model_bert_qa_la_LIBADD = plugins/libbert.la $(SDK)
plugins_model_bert_qa_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/model-fc_mnist.la
plugins_model_fc_mnist_la_SOURCES = plugins/models/fc_mnist.c
plugins_model_fc_mnist_la_LIBADD = $(SDK)
plugins_model_fc_mnist_la_LDFLAGS = $(PLUGIN_FLAGS)
