"""The JSON that commands print, as types. Programs rely on these names; `cgwatch schema` is made from them."""
