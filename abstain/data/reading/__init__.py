"""From a table as someone saved it to typed columns. It needs neither torch nor Lightning."""
