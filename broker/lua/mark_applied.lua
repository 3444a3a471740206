call('HDEL', PATCH .. id, 'unapplied')
