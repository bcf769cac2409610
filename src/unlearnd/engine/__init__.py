"""Networks, training, unlearning methods and audits. Also a library: no web, no database."""
