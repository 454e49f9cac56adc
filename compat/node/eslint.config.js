const js = require('@eslint/js');

module.exports = [
  js.configs.recommended,
  {
    languageOptions: {
      sourceType: 'commonjs',
      globals: { Buffer: 'readonly', console: 'readonly', process: 'readonly', __dirname: 'readonly' },
    },
    rules: { eqeqeq: 'error', 'max-len': ['error', 120], 'prefer-const': 'error' },
  },
];
