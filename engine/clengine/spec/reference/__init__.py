"""The reference of a spec's keys and types, which is written from its JSON Schema.

`contents` reads the schema into sections. `page` writes them as docs/reference.md, and `lookup`
and `text` find and print one part of them for `clengine help`.
"""
