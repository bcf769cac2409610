"""Signs certificates, and manages the keys that sign them."""
