# Chat templates, as part of libtrainhost.
