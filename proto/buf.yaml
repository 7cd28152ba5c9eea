version: v2
lint:
  use: [STANDARD, COMMENT_FIELD, COMMENT_MESSAGE, COMMENT_RPC, COMMENT_SERVICE, COMMENT_ENUM]
  service_suffix: Topology
breaking:
  use: [FILE]
