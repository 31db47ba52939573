"""Where frames come from: a live node, a plain copy, a recording or an agent."""
