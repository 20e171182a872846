"""One module for each kind of store. `detect.STORE_TYPES` is their registry.

A row is deleted in the `change` method of its database: `sqlite.SqliteDatabase`, `postgres.PostgresDatabase`,
`chroma.ChromaDatabase`, or a `custom.Store`. A file is rewritten or deleted in `folder.FolderStore.erase`.

To add a store, write one module and add one `StoreType` line to the registry. The module's class is either:

- a `custom.Store`: it is built with the URL or path as a string, and has `records`, `change` and `purge`; or
- a subclass of `backend.StoreBackend`, with `read`, `check` and `erase`, if it has tables or vectors.

A store on a server lists its URL schemes in the registry. A store in a file has a static method `recognises(path)`.
"""
