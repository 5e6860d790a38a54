"""Which run each span in progress belongs to, and when a run is whole."""
