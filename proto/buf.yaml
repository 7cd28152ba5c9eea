version: v2
lint:
  use: [STANDARD, COMMENT_FIELD, COMMENT_MESSAGE, COMMENT_RPC, COMMENT_SERVICE, COMMENT_ENUM]
  # cluster.proto passes the findings on, so that generated code has them under both files' names.
  except: [IMPORT_NO_PUBLIC]
  service_suffix: Topology
breaking:
  use: [PACKAGE]
