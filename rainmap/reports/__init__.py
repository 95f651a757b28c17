"""Tables, figures and pages made from results that are already computed."""
