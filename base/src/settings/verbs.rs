//! Settings for the verbs transport.

settings! {}
