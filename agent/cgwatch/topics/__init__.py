"""One stateless module per question. `catalog` lists them."""
