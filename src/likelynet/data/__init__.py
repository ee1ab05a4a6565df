"""Files, frames and arrays in; a `Schema` and a `Dataset` out. Nothing here knows about models."""
