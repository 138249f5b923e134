defaults: [massbank, _self_]
