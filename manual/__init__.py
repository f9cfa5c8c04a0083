"""What MkDocs needs to build docs/ as a site. mkdocs.yml names each of these modules."""
