"""The way to a bucket: its URI, the spool on local disk, the uploader, and one module per provider."""
