"""The one recommender: needs, a policy and constraints give a value or a refusal; and the text and command for it."""
