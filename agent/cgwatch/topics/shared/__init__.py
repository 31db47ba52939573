"""What several topics need. A topic imports these modules, and never another topic."""
