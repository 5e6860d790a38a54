"""The capture files, as the `evalshift` CLI reads them."""
